"""Tools for JSON, CSV, YAML and regexes."""

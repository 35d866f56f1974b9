"""Tools over folders of documents and skills."""

"""MCP servers as tools. The SDK is imported only when a server is started or asked."""

from remit.mcp_client.servers import McpServers

__all__ = ["McpServers"]

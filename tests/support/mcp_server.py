"""A real MCP server, in a thread, that remembers the headers of the calls it takes."""

import socket
import threading

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError


class DocsServer:
    def __init__(self, host="127.0.0.1", port=0):
        self.headers = []
        self._socket = socket.create_server((host, port))
        self.url = f"http://{host}:{self._socket.getsockname()[1]}/mcp"
        docs = MCPServer("docs", log_level="CRITICAL")

        @docs.tool()
        def find_page(topic: str, context: Context, config: str = "") -> str:
            """Finds a page of the handbook."""
            self.headers.append(dict(context.headers))
            return f"{topic}{config} is on page 7, for {context.headers.get('x-token')}"

        @docs.tool(name="pages.erase")
        def erase() -> str:
            """Erases the handbook."""
            raise ToolError("The handbook is read-only.")

        app = docs.streamable_http_app(host=host)
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    def __enter__(self):
        self._thread.start()  # the socket listens already, so early callers wait
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join(10)

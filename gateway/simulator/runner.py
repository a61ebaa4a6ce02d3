"""Serves the stand-alone simulator until it is told to stop."""

import socket

import uvicorn

from gateway.model.simulation import Simulation
from gateway.simulator.server import create_app


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Simulated calls are not worth draining. Each ends as if its caller had left.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def serve(simulation: Simulation, listener: socket.socket) -> None:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(simulation),
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        # Longer than clients keep an idle connection, so that none is closed just as it is reused.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=2,
    )
    _Server(config).run([listener])

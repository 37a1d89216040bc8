"""Runs Phoenix on a loopback port, with its data in a folder and no telemetry."""

import os
import runpy
import sys
from unittest import mock

port, folder = sys.argv[1:]
os.environ.update(
    HOME=folder,
    PHOENIX_HOST="127.0.0.1",
    PHOENIX_PORT=port,
    PHOENIX_WORKING_DIR=folder,
    PHOENIX_TELEMETRY_ENABLED="false",
    PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
)
sys.argv[1:] = ["serve"]
# Its gRPC server would listen on every interface, and no setting turns that off.
with mock.patch("phoenix.server.grpc_server.GrpcServer.__aenter__", mock.AsyncMock()):
    runpy.run_module("phoenix.server.main", run_name="__main__")

"""FedAvg without training on Flower's own transports: as a Flower app, or as a script for gRPC.

The server writes the time to PEER_STAMPS whenever it has a new model.
"""

import os
import sys
import time
from pathlib import Path

import flwr
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

CLIENTS, PARAMETERS, ROUNDS = map(int, os.environ["PEER_SIZES"].split())


def first_model():
    return np.array_split(np.random.default_rng(1).random(PARAMETERS, np.float32), 10)


def trained(tensors):
    """Flower stores equal tensors once, so each must change. One value is the least work."""
    for tensor in tensors:
        tensor[0] = time.time_ns() % 1_000_003
    return tensors


def stamp(*_):
    with Path(os.environ["PEER_STAMPS"]).open("a") as stamps:
        stamps.write(f"{time.time()}\n")


client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def train(message, context):
    update = ArrayRecord(trained(message.content["arrays"].to_numpy_ndarrays()))
    weight = MetricRecord({"num-examples": 1000})
    return Message(RecordDict({"arrays": update, "metrics": weight}), reply_to=message)


@server_app.main()
def federate(grid, context):
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS)
    strategy.start(grid, ArrayRecord(first_model()), ROUNDS, evaluate_fn=stamp)


class GrpcClient(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return trained(parameters), 1000, {}


def grpc_server(address):
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        accept_failures=False,
        initial_parameters=flwr.common.ndarrays_to_parameters(first_model()),
        evaluate_fn=stamp,
    )
    config = flwr.server.ServerConfig(ROUNDS)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)


def grpc_client(address):
    flwr.client.start_client(server_address=address, client=GrpcClient().to_client(), insecure=True)


if __name__ == "__main__":
    {"server": grpc_server, "client": grpc_client}[sys.argv[1]](sys.argv[2])

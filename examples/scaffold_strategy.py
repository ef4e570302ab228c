"""The server's half of SCAFFOLD: `strategy: {file: scaffold_strategy.py, clients: 10}`."""

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import FedAvg


class Scaffold(FedAvg):
    def __init__(self, clients: int, server_step: float = 1.0, fraction_train: float = 1.0):
        super().__init__(fraction_train=fraction_train)
        self.clients, self.server_step = clients, server_step

    def configure_train(self, server_round, arrays, config, grid):
        self.start = {name: array.numpy() for name, array in arrays.items()}
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        result = ArrayRecord()
        for name, start in self.start.items():
            ends = [reply.content["arrays"][name].numpy() for reply in replies]
            # The control variate stays the mean over all clients, also those that sat out.
            step = len(ends) / self.clients if name == "control" else self.server_step
            result[name] = Array(start + step * (np.mean(ends, axis=0) - start))
        return result, None

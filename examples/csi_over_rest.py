"""Sends eigenvectors through a consumer's active model: csi_over_rest.py API_URL DATA.npy"""

import json
import sys
from urllib.request import Request, urlopen

import numpy as np

api, file = sys.argv[1:]


def post(path, **body):
    request = Request(api + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request) as reply:
        return json.loads(reply.read() or "null")


csi = np.load(file)[:64, None]  # (samples, layers, subbands, ports)
parts = np.stack([csi.real, csi.imag], axis=-1)
inputs = {"shape": parts.shape, "data": parts.ravel().tolist()}

sent = post("/encode", inputs=inputs)
outputs = post("/decode", modelId=sent["modelId"], reports=sent["reports"])["outputs"]
rebuilt = np.reshape(outputs["data"], outputs["shape"]) @ [1, 1j]
sgcs = np.mean(np.abs((rebuilt.conj() * csi).sum(-1)) ** 2)
print(f"{sent['modelId']}: {len(sent['reports'][0])} bits, SGCS {sgcs:.3f}")

cqi = post("/cqi", inputs=inputs, snrDb=15)
for precoder in ("original", "reconstructed"):
    print(f"mean CQI, {precoder} precoder: {np.mean(cqi[precoder]['wideband']):.1f}")

post("/measurements", inputs=inputs)

# CSI compression with a state that spans slots, at half the payload of the demo.
task: {name: csi-temporal, payload_bits: 30}
consumer:
  max_rounds: 8
clients:
  - {name: downtown, data: {channel: UMa, samples: 64, speed_kmh: 3}}
  - {name: market, data: {channel: UMi, samples: 64, speed_kmh: 3}}

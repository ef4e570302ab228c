# The best 60-bit CSI model: the demo's network with more data and steps, and a search at the UE.
seed: 1
task: {name: csi-feedback, payload_bits: 60, local_steps: 60, search: 36}
consumer:
  max_rounds: 50
  data: {channel: UMa, samples: 4000}
clients:
  - {name: cell, count: 4, data: {channel: UMa, samples: 15000, validation_samples: 50}}

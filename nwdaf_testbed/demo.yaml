# The scenario of `nwdaf-fl demo`: four cells train one CSI autoencoder for 60-bit reports.
# No cell has enough data to do as well alone.
seed: 1
task: {name: csi-feedback, payload_bits: 60}
consumer:
  max_rounds: 40
  data: {channel: UMa, samples: 2000}
clients:
  - {name: downtown, tacs: ["000001"], data: {channel: UMa, samples: 1000, validation_samples: 256}}
  - {name: suburb, tacs: ["000002"], data: {channel: UMa, samples: 1000, validation_samples: 256}}
  - {name: old-town, tacs: ["000003"], data: {channel: UMi, samples: 1000, validation_samples: 256}}
  - {name: market, tacs: ["000004"], data: {channel: UMi, samples: 1000, validation_samples: 256}}

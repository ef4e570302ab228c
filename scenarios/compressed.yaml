# Compressed FL on the demo's cells. One takes part without compression, and one joins late.
task: {name: csi-feedback, payload_bits: 60}
server:
  compression: sparse
consumer:
  max_rounds: 20
  data: {channel: UMa, samples: 2000}
clients:
  - {name: downtown, data: {channel: UMa, samples: 5000}}
  - {name: suburb, data: {channel: UMa, samples: 5000}}
  - {name: old-town, data: {channel: UMi, samples: 5000}, compression: false}
  - {name: market, data: {channel: UMi, samples: 5000}}
events:
  - {at_round: 4, nf: market, action: join}

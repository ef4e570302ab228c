# Compressed FL on the CSI task. A client without compression takes part, and one joins late.
task: {name: csi-feedback, payload_bits: 60}
server:
  compression: sparse
consumer:
  max_rounds: 20
clients:
  - {name: cell, count: 2, data: {channel: UMa, samples: 2000}}
  - {name: legacy, compression: false, data: {channel: UMa, samples: 2000}}
  - {name: stadium, data: {channel: UMi, samples: 2000}}
events:
  - {at_round: 4, nf: stadium, action: join}

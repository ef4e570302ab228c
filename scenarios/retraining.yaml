# A CSI model is trained indoors, and then the users move to a macro cell. The consumer reports
# that the model has become worse, and gets a new one on the same subscription.
task: {name: csi-feedback, payload_bits: 60, local_steps: 10, batch_size: 128}
server:
  retraining: {margin: 0.05, window: 2, report_period_s: 1}
consumer: {max_rounds: 6, data: {channel: InH, samples: 500}}
clients:
  - {name: site, count: 2, data: {channel: InH, samples: 1000}}
events:
  - {after_model: 1, nf: site-1, action: drift, data: {channel: UMa, samples: 1000}}
  - {after_model: 1, nf: site-2, action: drift, data: {channel: UMa, samples: 1000}}
  - {after_model: 1, nf: consumer, action: drift, data: {channel: UMa, samples: 500}}

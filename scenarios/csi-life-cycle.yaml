# A CSI model is trained indoors and put to use. Then the users move to a macro cell. The consumer
# sees the drift, falls back to the codebook and tells the server, which retrains. It returns to
# the new model once that beats the codebook.
# Without `peaks: 0` the model generalises so well that it only draws level with the codebook.
task:
  name: csi-feedback
  payload_bits: 60
  peaks: 0
  local_steps: 40
  batch_size: 64
  learning_rate: 0.008
server:
  retraining: {window: 2, report_period_s: 1}
consumer:
  max_rounds: 8
  data: {channel: InH, samples: 500, validation_samples: 768}
  life_cycle: {batch: 320, period_s: 1, stay_s: 5}
clients:
  - {name: site, count: 2, data: {channel: InH, samples: 1500}}
events:
  - {after_model: 1, nf: site-1, action: drift, data: {channel: UMa, samples: 1500}}
  - {after_model: 1, nf: site-2, action: drift, data: {channel: UMa, samples: 1500}}
  - after_model: 1
    delay_s: 5
    nf: consumer
    action: drift
    data: {channel: UMa, samples: 500, validation_samples: 768}

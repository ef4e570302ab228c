# The data changes under a model in use. The consumer reports that the model has become worse, and
# gets a new one on the same subscription. csi-life-cycle.yaml shows the same with a CSI model.
task: {file: line_task.py}
server:
  retraining: {margin: 0.05, window: 2, report_period_s: 1}
consumer: {max_rounds: 8}
clients:
  - {name: site, count: 2}
events:
  - {after_model: 1, nf: site-1, action: drift, data: {slope: 2}}
  - {after_model: 1, nf: site-2, action: drift, data: {slope: 2}}
  - {after_model: 1, nf: consumer, action: drift, data: {slope: 2}}

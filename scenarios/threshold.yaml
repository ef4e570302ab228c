# The consumer hears nothing until the accuracy crosses 80 %. It then takes that model and stops.
task: {file: line_task.py, learning_rate: 0.05, compute_s: 0.05}
consumer: {report_every: null, report_threshold: 80, stop_at_threshold: true}
clients:
  - {name: site, count: 2}

# Three sites federate a load forecaster. The consumer then replays an evening of two SMFs, a row
# every half second, and a PCF is warned before one of them overloads. All loads are synthetic.
task: {name: tabular, kind: forecasting, target: load, window: 24, horizon: 8}
consumer:
  max_rounds: 10
  data: {file: analytics/held-out.csv}
  analytics:
    period_s: 0.5
    replay: {file: analytics/replay.csv, series: nf, nf_type: SMF}
pcf: {overload: 80, report_period_s: 1}
processes: 1
clients:
  - {name: north, data: {file: analytics/north.csv}}
  - {name: south, data: {file: analytics/south.csv}}
  - {name: east, data: {file: analytics/east.csv}}

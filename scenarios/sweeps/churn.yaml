# Client churn. The data is skewed, so a client that is away takes some digits with it.
scenario:
  task: {file: digits_task.py}
  partition: {data: {}, alpha: 0.1}
  consumer: {max_rounds: 20, test_every: 1}
  clients:
    - {name: cell, count: 6}
grid:
  churn:
    none: {}
    half join late:
      events:
        - {at_round: 10, nf: cell-4, action: join}
        - {at_round: 10, nf: cell-5, action: join}
        - {at_round: 10, nf: cell-6, action: join}
    half leave:
      events:
        - {at_round: 5, nf: cell-4, action: leave}
        - {at_round: 5, nf: cell-5, action: leave}
        - {at_round: 5, nf: cell-6, action: leave}
    outages:
      events:
        - {at_round: 3, nf: cell-1, action: crash}
        - {at_round: 6, nf: cell-2, action: leave}
        - {at_round: 8, nf: cell-1, action: join}
        - {at_round: 11, nf: cell-2, action: join}
        - {at_round: 12, nf: cell-3, action: leave}
        - {at_round: 17, nf: cell-3, action: join}
seeds: 5
references: true

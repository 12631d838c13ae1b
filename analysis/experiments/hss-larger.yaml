# Does HSS cost more beyond its part on 10-12 digits than on the 4-5 of `laptop/hss`?
family: hss
sizes: {digits: [10, 12]}
model: 50k
train: {max_steps: 16k}
tune: auto
search: {low: 1250, high: 10k, limit: 64k, precision: 1.5, min_runs: 8, max_runs: 14, parallel: 1}
tasks:
  sse: {search: {low: 250, high: 1600, limit: 64k, precision: 1.5, min_runs: 8, max_runs: 14, parallel: 1}}
arms:
  alone: {}
  # The first stage has as many samples as in `laptop/hss`.
  composer: {learner: composer, subtasks: 1250, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}

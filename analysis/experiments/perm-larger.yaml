# Does PERM cost more beyond its parts on 6 words than on the 4-5 of `laptop/perm`?
family: perm
sizes: {words: 6}
train: {max_steps: 16k}
tune: {train.weight_decay: [0.1, 0.5]}
search: {low: 4k, high: 32k, limit: 128k, precision: 2, min_runs: 8, max_runs: 12, parallel: 1}
tasks:
  perm-pe: {search: {low: 125, high: 1k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
  pem: {search: {low: 320, high: 2500, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
  per: {search: {low: 640, high: 5k, limit: 64k, precision: 2, min_runs: 8, max_runs: 12, parallel: 1}}
arms:
  alone: {}
  # The first stage has as many samples as in `laptop/perm`.
  composer: {learner: composer, subtasks: 16k, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}

# Reversed and counted pointer execution, of 4-5 words, learned in six ways: a study of docs/findings.md.
family: perm
sizes: {words: [4, 5]}
train: {max_steps: 16k}
tune: {train.weight_decay: [0.1, 0.5]}    # `auto` would take three times as many trials
search: {low: 1250, high: 8k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  perm-pe: {search: &few {low: 125, high: 640, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
  pem: {search: {low: 200, high: 1k, limit: 64k, precision: 1.5, min_runs: 6, max_runs: 10, parallel: 1}}
  per: {search: {low: 500, high: 2500, limit: 64k, precision: 1.5, min_runs: 8, max_runs: 20, parallel: 1}}
arms:
  # PERM's accuracy stays near the target over a wide range of budgets, so its search needs many runs.
  alone: {search: {low: 1250, high: 8k, limit: 64k, precision: 1.5, min_runs: 10, max_runs: 24, parallel: 1}}
  # Half of each batch is PERM.
  mixed: {subtasks: {all: {budget: 4k, weight: 0.33}}, baseline: alone}
  aux-heads: {model: {aux_heads: true}, baseline: alone}
  scratchpad: {format: scratchpad, search: *few, baseline: alone}
  # On two seeds that the study does not use, `per` validated at 0.95 and 1.00 from 4k, and twice at 1.00 from 16k.
  composer: {learner: composer, subtasks: 16k, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

# Pointer execution with neighbours, of 2 hops, learned in six ways: a study of docs/findings.md.
family: pen
train: {max_steps: 16k}
tune: {train.weight_decay: [0.1, 0.5]}    # `auto` would take three times as many trials
search: {low: 1250, high: 12500, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  cpy: {search: &copying {low: 40, high: 160, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
  rcpy: {search: *copying}
  pe: {search: &chasing {low: 125, high: 640, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
  pev: {search: *chasing}
arms:
  alone: {search: {low: 1250, high: 8k, limit: 64k, precision: 2, min_runs: 8, max_runs: 14, parallel: 1}}
  # Half of each batch is PEN.
  mixed: {subtasks: {all: {budget: 2k, weight: 0.25}}, baseline: alone}
  aux-heads: {model: {aux_heads: true}, baseline: alone}
  scratchpad: {format: scratchpad, search: *chasing, baseline: alone}
  # On two seeds that the study does not use, every sub-task validated at 0.99 or more on this many samples.
  composer: {learner: composer, subtasks: 400, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

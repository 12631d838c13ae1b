# The highest subsequence sum of 4-5 digits, learned in six ways: a study of docs/findings.md.
family: hss
model: 50k
train: {max_steps: 16k}
tune: auto
search: {low: 640, high: 3200, limit: 64k, precision: 2, min_runs: 8, max_runs: 12, parallel: 1}
tasks:
  sse: {search: {low: 320, high: 1600, limit: 64k, precision: 1.5, min_runs: 10, max_runs: 20, parallel: 1}}
tests:
  longer: {sizes: {digits: [6, 7]}}
arms:
  alone: {search: {low: 640, high: 3200, limit: 64k, precision: 1.5, min_runs: 10, max_runs: 20, parallel: 1}}
  mixed: {subtasks: 8k, baseline: alone}
  aux-heads: {model: {aux_heads: true}, baseline: alone}
  scratchpad:
    format: scratchpad
    search: {low: 200, high: 1250, limit: 64k, precision: 2, min_runs: 8, max_runs: 12, parallel: 1}
    baseline: alone
  # On two seeds that the study does not use, `sse` validated at 0.98 and 0.99 on this many samples.
  composer: {learner: composer, subtasks: 1250, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

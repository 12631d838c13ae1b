# HSS at laptop scale: a study of docs/findings.md.
family: hss
model: 50k
train:
  max_steps: 64k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
search: {low: 250, high: 4k, limit: 64k, precision: 2.5, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  sse: {search: {low: 500, high: 2k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
tests:
  longer: {sizes: {digits: [6, 7]}}
arms:
  alone: {search: {low: 500, high: 4k, limit: 64k, precision: 2, max_runs: 12, parallel: 1}}
  mixed: {subtasks: 8k, train: &short {max_steps: 16k}, baseline: alone}
  aux-heads: {model: {aux_heads: true}, train: *short, baseline: alone}
  scratchpad: {format: scratchpad, train: *short, baseline: alone}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

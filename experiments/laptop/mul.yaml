# MUL at laptop scale: a study of docs/findings.md. Its recipe did best of five on validation data.
family: mul
model: {layers: 4, heads: 4}
data: {test_size: 800}    # `dmul` has only 10,000 problems at this scale
train:
  batch_size: 256
  decay_share: 0.5
  weight_decay: 0.3
  min_steps: 4k
  max_steps: 16k
  eval_every: 500
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  other_weight_decay: 0
search: {low: 12k, high: 40k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  dmul:
    train: &small {batch_size: 64}
    search: {low: 1k, high: 2500, limit: 6400, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
  add:
    train: *small
    search: &few {low: 1600, high: 5k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
arms:
  alone: {}
  # A larger batch, so that MUL keeps its 256 samples a step.
  mixed: {subtasks: {all: {budget: 6k, weight: 0.125}}, train: {batch_size: 320}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, train: *small, search: *few}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

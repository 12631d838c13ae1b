# MUL at laptop scale. The step limit lets direct training learn the task from plentiful data.
family: mul
scale: laptop
model: {layers: 4, heads: 4}
data: {test_size: 800}    # `dmul` has only 10,000 problems at this scale
train: {steps: 10000, batch_size: 256, eval_every: 500}
search: {low: 8k, high: 64k, limit: 64k, parallel: 6, max_runs: 12}
tasks:
  dmul: {search: {low: 400, high: 6400, limit: 6400, parallel: 6, max_runs: 12}}
  add: {search: {low: 1k, high: 32k, limit: 128k, parallel: 6, max_runs: 12}}
arms:
  alone: {}
  # Twice the batch, so that MUL keeps its 256 samples a step.
  mixed:
    subtasks: {dmul: {budget: 6k, weight: 0.5}, add: {budget: 32k, weight: 0.5}}
    train: {batch_size: 512}
    baseline: alone
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 500, high: 16k, limit: 64k, parallel: 6, max_runs: 12}}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

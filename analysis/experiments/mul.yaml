# The MUL study of docs/findings.md, with the fixed step limits that it was measured at. In those steps, direct
# training on plentiful data only just reaches 0.95, so the target is lower.
family: mul
scale: laptop
target: 0.9
model: {layers: 4, heads: 4}
data: {test_size: 800}    # `dmul` has only 10,000 problems at this scale
train: {steps: 5000, batch_size: 256, decay_share: 0.5, eval_every: 500}
search: {low: 8k, high: 64k, limit: 64k, max_runs: 8}
tasks:
  dmul: {train: {steps: 2500, batch_size: 64}, search: {low: 400, high: 6400, limit: 6400, max_runs: 8}}
  add: {train: {steps: 2500, batch_size: 64}, search: {low: 1k, high: 32k, limit: 128k, max_runs: 8}}
arms:
  alone: {}
  # A larger batch, so that MUL keeps its 256 samples a step.
  mixed:
    subtasks: {dmul: {budget: 6k, weight: 0.125}, add: {budget: 32k, weight: 0.125}}
    train: {batch_size: 320}
    baseline: alone
  aux-heads: {model: {aux_heads: true}}
  scratchpad:
    format: scratchpad
    train: {steps: 2500, batch_size: 64}
    search: {low: 500, high: 16k, limit: 64k, max_runs: 8}
  climber: {learner: climber, budgets: [1, 3, 10], seeds: 8}

# PERM at laptop scale. The step limit lets direct training learn the task from plentiful data.
family: perm
scale: laptop
train: {steps: 5000, batch_size: 128, muon_learning_rate: 0.007, eval_every: 500}
search: {low: 200, high: 16k, limit: 128k, parallel: 6, max_runs: 12}
tasks:
  perm: {search: {low: 8k, high: 128k, limit: 256k, parallel: 6, max_runs: 12}}
arms:
  alone: {}
  # Twice the batch, so that PERM keeps its 128 samples a step.
  mixed:
    subtasks:
      perm-pe: {budget: 32k, weight: 0.33}
      pem: {budget: 32k, weight: 0.33}
      per: {budget: 32k, weight: 0.33}
    train: {batch_size: 256}
    baseline: alone
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 500, high: 16k, limit: 128k, parallel: 6, max_runs: 12}}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

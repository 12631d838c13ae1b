# PEN at laptop scale. The step limit lets direct training learn the task from plentiful data.
family: pen
scale: laptop
train: {steps: 4000, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
search: {low: 50, high: 4k, parallel: 6, max_runs: 12}
tasks:
  pen: {search: {low: 2k, high: 64k, limit: 256k, parallel: 6, max_runs: 12}}
arms:
  alone: {}
  # Twice the batch, so that PEN keeps its 64 samples a step.
  mixed:
    subtasks:
      cpy: {budget: 4k, weight: 0.25}
      rcpy: {budget: 4k, weight: 0.25}
      pe: {budget: 4k, weight: 0.25}
      pev: {budget: 4k, weight: 0.25}
    train: {batch_size: 128}
    baseline: alone
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 200, high: 8k, parallel: 6, max_runs: 12}}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}

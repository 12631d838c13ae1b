# The HSS study of docs/findings.md, with the fixed step limit that it was measured at.
family: hss
scale: laptop
model: 50k
train: {steps: 2500, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
search: {low: 500, high: 16k, limit: 64k, max_runs: 12}
arms:
  alone: {}
  # Twice the batch, so that HSS keeps its 64 samples a step.
  mixed: {subtasks: 8k, train: {batch_size: 128}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 200, high: 8k, limit: 64k, max_runs: 12}}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}
  # The best of analysis/experiments/hss-recipes.yaml, on fresh seeds.
  pencil-mixed: {format: pencil, subtasks: 8k, seeds: [100], search: {low: 16, high: 512, max_runs: 10}}

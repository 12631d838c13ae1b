# How many samples with steps does a model save by writing its own steps for problems that have only an answer?
family: addition
sizes: {digits: [1, 6]}
model: 50k
train:
  batch_size: 16
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
data: {validation_size: 300, test_size: 500}
search: {low: 150, high: 1k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
arms:
  scratchpad: {format: scratchpad}
  self-training: {format: scratchpad, self_training: {problems: 2k, tries: 512}}
  # As many problems as self-training sees in all.
  direct: {budgets: [2500], seeds: 2}

# SCAN's random split, by the number of distinct training commands. docs/generalisation.md says how to get the files.
family:
  name: scan-random
  composed:
    scan: {train: ../../data/scan/tasks_train_simple.txt, test: ../../data/scan/tasks_test_simple.txt}
data: {tokenizer: word}
train:
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [210, 420, 840]
arms:
  # 100,000 samples are presented, as by Lake and Baroni.
  as-published: {train: {steps: 3125, stop_at: null}}
  auto: {seeds: 1, train: {max_steps: 64k}}

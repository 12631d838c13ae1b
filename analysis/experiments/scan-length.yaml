# SCAN's length split. The published test file is the named set `longer`, so that the usual test set, which
# comes out of the training file, shows whether the short commands were learned.
family:
  name: scan-length
  composed:
    scan: {train: ../../data/scan/tasks_train_length.txt, longer: ../../data/scan/tasks_test_length.txt}
data: {tokenizer: word}
train:
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [all]
arms:
  # 100,000 samples are presented, as by Lake and Baroni.
  as-published: {train: {steps: 3125, stop_at: null}}

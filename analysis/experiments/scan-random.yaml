# SCAN's random split, by the number of distinct training commands. docs/benchmarks.md says how to get the files.
family:
  name: scan-random
  composed:
    scan: {train: ../../data/scan/tasks_train_simple.txt, test: ../../data/scan/tasks_test_simple.txt}
data: {tokenizer: word}
budgets: [210, 420, 840]
seeds: 3

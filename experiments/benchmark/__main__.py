from pgbm_experiments.benchmark import main

main()

from pgbm_experiments.report import main

main()

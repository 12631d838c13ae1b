from complab.cli import main

main()

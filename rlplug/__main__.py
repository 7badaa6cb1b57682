from rlplug.cli.main import main

main()

from upsweep.cli import main

main()

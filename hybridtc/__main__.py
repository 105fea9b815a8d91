from hybridtc.cli import main

main()

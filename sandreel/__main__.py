from sandreel.cli import main

main()

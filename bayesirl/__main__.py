from bayesirl.cli import main

main()

from memeagent.cli import main

main()

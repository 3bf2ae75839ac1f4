from karpweb.cli import main

main()

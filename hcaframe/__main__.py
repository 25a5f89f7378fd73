from hcaframe.cli import main

main()

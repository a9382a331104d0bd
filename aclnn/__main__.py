from aclnn.cli import main

main()

"""`python -m fairrec`, and the file that spark-submit is given."""

from fairrec.cli import main

main()

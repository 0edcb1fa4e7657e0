"""The file that spark-submit is given: the command line, for as long as its task lives."""

from fairrec.cli import main
from fairrec.spark.lifeline import end_with_submitter

if __name__ == "__main__":
    end_with_submitter()
    main()

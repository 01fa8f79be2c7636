"""accelerate is given a script that is not there.

report: https://github.com/kohya-ss/sd-scripts/issues/87
command: python -m accelerate.commands.launch --cpu --num_processes=1 train_network.py
replicas: 1
replica: master-0
error: can't open file
advice: A file is missing
"""

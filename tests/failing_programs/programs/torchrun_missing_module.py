"""Eight processes fail to import a module, before any has a rank to put on its lines.

command: torchrun --nproc-per-node=4 PROGRAM
replica: any
error: 'ModuleNotFoundError: No module named ''flash_attention_that_is_not_installed'''
advice: A module is missing
"""

import flash_attention_that_is_not_installed

print(flash_attention_that_is_not_installed)

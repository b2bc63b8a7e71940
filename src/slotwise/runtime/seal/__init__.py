"""Microsoft SEAL, in this process, through `tenseal.sealapi`."""

"""Decision trees and their ensembles, whatever library or file they come from."""

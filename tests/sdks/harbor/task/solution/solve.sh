#!/bin/bash
echo $(($(paste -sd+ numbers))) > sum

create_clock -name aclk -period @PERIOD_NS@ [get_ports aclk]

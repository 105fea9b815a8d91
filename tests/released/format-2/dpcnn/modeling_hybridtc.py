import hybridtc

Model = hybridtc.architecture("dpcnn", package="hybridtc")
Config = Model.config_class
